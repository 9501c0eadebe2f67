"""The exact product of scaled lines, and the engines that compute it."""
