"""Every client on the machines of one launch, spread over Accelerate's processes."""
