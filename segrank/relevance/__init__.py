"""Why a row ranks where it does, what a change would do, and which settings score best."""
