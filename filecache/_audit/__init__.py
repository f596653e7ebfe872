"""What can be shown about the sites, and what is wrong with them."""
