package zt

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// An encodedType is a type as a manifest records it.
type encodedType struct {
	dtype            tensor.DType
	storage, logical string
}

var shortNames = func() map[tensor.DType]string {
	names := map[tensor.DType]string{}
	for _, name := range dtypesV2 {
		names[storageTypes[name]] = name
	}
	return names
}()

// encodeType returns the encoding that the parser reads back as dtype.
func encodeType(dtype tensor.DType, v2 bool) (encodedType, error) {
	if name, found := shortNames[dtype]; found {
		return encodedType{dtype, name, ""}, nil
	}
	if dtype == tensor.Bool && !v2 {
		return encodedType{dtype, "bool", ""}, nil
	}
	for name, meaning := range logicalTypes {
		if meaning.dtype == dtype {
			return encodedType{dtype, shortNames[meaning.storage], name}, nil
		}
	}
	for name, added := range bytewiseTypesV2 {
		if v2 && added == dtype {
			return encodedType{dtype, "u8", name}, nil
		}
	}
	name := dtype.String()
	if _, known := dtype.Block(); known {
		return encodedType{dtype, "u8", ownTypePrefix + name}, nil
	}
	_, registered := logicalMeaning(name)
	if _, added := bytewiseTypesV2[name]; registered || v2 && added || name == "" || name == "u8" {
		return encodedType{}, fault.Unsupported("in .zt, the unknown type %.40q would be read as another", name)
	}
	return encodedType{dtype, "u8", name}, nil
}
