"""Storage: three primitives (`contract`), and the engines that provide them."""
