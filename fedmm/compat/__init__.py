"""All that keeps plug-ins written for the first release working. The engine uses none of their names."""
