"""A case drafted from what happened, with the checks that it could have."""
