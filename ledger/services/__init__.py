"""Everything that a person can do.

A service takes the ledger and a principal. It validates, authorises, records and publishes, and takes its
time from `ledger.clock`. Commands and pages call services, and hold no rules of their own.
"""
