// Command gen writes the fused AVX2 kernels of package numeric, and those that transpose narrow elements.
// Run it with "go generate" in that package.
//
// A fused kernel reads its input, computes in float32, rounds and stores, all in one pass. There is one for each
// combination of input and output type. The function types in the package's kernels.go describe their arguments.
// No kernel uses FMA instructions, which round differently from the portable code.
//
// The generator is a module of its own, so that tensorfs does not depend on avo.
package main

import (
	. "github.com/mmcloughlin/avo/build"
)

func main() {
	ConstraintExpr("!noasm")
	for _, out := range floatTypes {
		if out == bf16 {
			lookUpFloat8()
		} else {
			scaleBytes(float8Code, out)
		}
		scaleBytes(int8Code, out)
		scaleBytes(uint8Code, out)
		lookUp(packedNibbles, out)
		lookUp(wordNibbles, out)
		scaleEach(out)
		scaleGathered(out)
		if out != f32 {
			scaleRows(out)
			lookUpE2M1(out)
		}
		for _, in := range floatTypes {
			addProduct(in, out)
		}
	}
	scaleWordRows()
	transpose(1)
	transpose(2)
	Generate()
}
