\echo Use "ALTER EXTENSION pushidx UPDATE" to load this file. \quit
