"""`DeviceArray`, and the ways to and from a device."""
