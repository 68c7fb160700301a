"""Checkpoints: what a command changed in its workspace, kept so that a rewind can take it back.

The workspace is scanned before and after each command. Only a file whose size or times differ is read again, and
its content is stored once, by hash. What differs between the two scans is the command's work. What differs
between commands is somebody else's, and no rewind touches it.

    recording   what a tool calls before and after a command
    updating    one scan: copy what is new, and give each difference to the command that made it
    scanning    reading the workspace
    store       a workspace's database, with the tables of `copies` and `last_scan`
    folders     where the databases are, and their locks
    heartbeat   what is known of a command whose process was killed
    space       the size cap, and clean-up

`toolkits/files/undo` puts files back.
"""
