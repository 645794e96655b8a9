"""What every layer needs: errors, output, seeds, devices, processes and safe writes."""
