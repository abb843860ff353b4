version: 1
description: 15-Scene (Prox Table 1) is a RAR file with no published checksum. Unpack it from figshare article 7007177.
credit: Oliva and Torralba 2001; Fei-Fei and Perona 2005; Lazebnik, Schmid and Ponce 2006.
