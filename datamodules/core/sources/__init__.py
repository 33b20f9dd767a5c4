"""Where raw data is: finding files, downloads, archives, URLs and data in memory."""
