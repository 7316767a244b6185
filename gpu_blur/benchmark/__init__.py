"""`gpu-blur bench`: throughput on this machine."""
