"""All Redis keys and Lua, and the sealing of content."""
