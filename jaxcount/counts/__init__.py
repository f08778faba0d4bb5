"""The `Counts` table, input checks, and padded layouts for the device."""
