"""`fl.video`: frames and clips of video files."""
