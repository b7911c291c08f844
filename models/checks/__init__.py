"""Cases from the Python libraries that the Go packages under models/ are held to."""
