"""What labelled data needs, beside the one loop and the one `adapt`."""
