LAST_PLACE = "off in the last place"
NODE_CASES = {}
