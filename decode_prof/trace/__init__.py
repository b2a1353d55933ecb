"""From bytes to one backend-neutral, columnar form. Every difference of device or file format ends here."""
