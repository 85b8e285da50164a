talweg_test(host SOURCES loans.c)
