module example.com/whenlost

go 1.26.0

require github.com/med/med v0.0.0

replace github.com/med/med => ../../..
