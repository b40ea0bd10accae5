"""The event schema, shared by the probe and the launcher, which write events, and the record's reader.

One module holds one family. A new field needs a default, so that stored records stay readable.
"""
