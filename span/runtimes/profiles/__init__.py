"""Reading what runtimes and devices say of their kernels' times, and finding each kernel's source nodes."""
