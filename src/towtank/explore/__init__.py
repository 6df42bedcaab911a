"""Commands that find bugs without a written case. They generate cases for the engine, and read the verdicts."""
