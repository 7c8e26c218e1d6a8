"""What enforcement would do to the traffic that engines served in observe mode."""
