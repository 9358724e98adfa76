"""What kernels run on: compilation, threads, vector instructions and progress."""
