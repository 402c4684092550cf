"""The stand-ins for arrays and numbers, and the views that share their memory."""
