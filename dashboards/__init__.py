"""Streamlit pages, which only draw what the reports return."""
