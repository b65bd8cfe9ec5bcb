"""What the backup, the brokers, their disks and the quorum tell of the lost cluster."""
