talweg_test(product SOURCES product.c LIBRARIES talweg_objects)
