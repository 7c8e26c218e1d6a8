"""The forms that the Finance pages share. Unlike components, they act for the signed-in user."""
