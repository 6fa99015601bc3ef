"""What every synthesizer needs of a table: its columns, its rules and its people."""
