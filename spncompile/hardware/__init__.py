"""Logic for an FPGA: a query's straight-line code as a netlist, which is rewritten, pipelined and sized."""
