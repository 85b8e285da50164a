talweg_test(sparse SOURCES sparse.c)
talweg_test(resize SOURCES resize.c)
