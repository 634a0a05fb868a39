"""TensorFlow 1 and 2, and Keras. `readers` give a Model, `graph` orders its nodes, and `translation` converts them."""
