"""The one judge: how much error a layer's own arithmetic explains, and whether outputs are good enough."""
