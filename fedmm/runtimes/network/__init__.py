"""Messages between real sites, carried by NVFlare over mutual TLS.

NVFlare runs in processes of its own, which see a mailbox and nothing else: no table, no log of ours and no
exception. So its job can be started again at any time, and nothing is lost with it.
"""
