"""The one report layer, which the command line, the dashboards and the exports all call."""
