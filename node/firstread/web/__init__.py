"""The pages and the API under /firstread/."""
