"""What each block of memory holds, and what the device held before the capture began."""
