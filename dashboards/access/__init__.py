"""Who may see and do what: the access file, the signed-in user, and the gate before Streamlit."""
