"""The engines that segrank is compared with."""
