"""The reports. The command line, the dashboards and the exports all call the same ones."""
