cpdef list bind(program, list operands)
cpdef list evaluate(block, list inputs)
