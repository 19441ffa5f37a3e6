"""What spares a program the wait for its kernels: their cache, and compiling them in other processes."""
