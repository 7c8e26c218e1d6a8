"""What runs inside any inference engine, behind its adapter."""
