package tokenizer

import (
	"cmp"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/internal/fault"
)

// The numbers of the fields in SentencePiece's sentencepiece_model.proto, by message.
const (
	modelPieces     = 1
	modelTrainer    = 2
	modelNormalizer = 3

	pieceText  = 1
	pieceScore = 2
	pieceType  = 3

	trainerModelType   = 3
	trainerSpaceSuffix = 24
	trainerUnknown     = 45
	trainerBOS         = 46
	trainerEOS         = 47
	trainerPad         = 48

	normalizerName          = 1
	normalizerCharacterMap  = 2
	normalizerDummyPrefix   = 3
	normalizerRemovesSpaces = 4
	normalizerEscapesSpaces = 5
)

var (
	modelTypes   = map[uint64]string{1: "Unigram", 2: "BPE", 3: "Word", 4: "Char"}
	trainerRoles = map[protowire.Number]string{
		trainerUnknown: "unk_token", trainerBOS: "bos_token", trainerEOS: "eos_token", trainerPad: "pad_token",
	}
)

// A modelProto is what a tokenizer.model says.
type modelProto struct {
	pieces    []token
	algorithm string
	roles     map[string]string // the text of each role's token, which need not exist

	normalizer         string
	mapsCharacters     bool
	addsDummyPrefix    bool
	removesExtraSpaces bool
	escapesSpaces      bool
	hasSpaceAsSuffix   bool
}

func parseModelProto(data []byte) (*modelProto, error) {
	m := &modelProto{ // the defaults of the schema
		algorithm:          modelTypes[1],
		roles:              map[string]string{"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"},
		addsDummyPrefix:    true,
		removesExtraSpaces: true,
		escapesSpaces:      true,
	}
	var inner error
	err := eachField(data, func(f field) {
		switch f.number {
		case modelPieces:
			inner = cmp.Or(inner, m.readPiece(f.bytes))
		case modelTrainer:
			inner = cmp.Or(inner, eachField(f.bytes, m.readTrainerField))
		case modelNormalizer:
			inner = cmp.Or(inner, eachField(f.bytes, m.readNormalizerField))
		}
	})
	if err := cmp.Or(err, inner); err != nil {
		return nil, fault.Malformed("it is not a SentencePiece model: %w", err)
	}
	if len(m.pieces) == 0 {
		return nil, fault.Malformed("it is not a SentencePiece model: it has no pieces")
	}
	return m, nil
}

func (m *modelProto) readPiece(data []byte) error {
	if err := maxTokens.Check(uint64(len(m.pieces) + 1)); err != nil {
		return err
	}
	piece := token{kind: normal}
	err := eachField(data, func(f field) {
		switch f.number {
		case pieceText:
			piece.text = string(f.bytes)
		case pieceScore:
			piece.score = math.Float32frombits(uint32(f.value))
		case pieceType:
			piece.kind = tokenType(f.value)
		}
	})
	if err == nil && (piece.kind < normal || piece.kind > byteValue) {
		return fmt.Errorf("piece %d has the type %d", len(m.pieces), piece.kind)
	}
	m.pieces = append(m.pieces, piece)
	return err
}

func (m *modelProto) readTrainerField(f field) {
	switch f.number {
	case trainerModelType:
		m.algorithm = cmp.Or(modelTypes[f.value], fmt.Sprint(f.value))
	case trainerSpaceSuffix:
		m.hasSpaceAsSuffix = f.value != 0
	case trainerUnknown, trainerBOS, trainerEOS, trainerPad:
		m.roles[trainerRoles[f.number]] = string(f.bytes)
	}
}

func (m *modelProto) readNormalizerField(f field) {
	switch f.number {
	case normalizerName:
		m.normalizer = string(f.bytes)
	case normalizerCharacterMap:
		m.mapsCharacters = len(f.bytes) > 0
	case normalizerDummyPrefix:
		m.addsDummyPrefix = f.value != 0
	case normalizerRemovesSpaces:
		m.removesExtraSpaces = f.value != 0
	case normalizerEscapesSpaces:
		m.escapesSpaces = f.value != 0
	}
}

// unknownRule names a setting that llama.cpp does not follow, or is "".
func (m *modelProto) unknownRule() string {
	switch {
	case m.mapsCharacters:
		return fmt.Sprintf("the normalizer %.40q", m.normalizer)
	case m.removesExtraSpaces:
		return "remove_extra_whitespaces"
	case m.hasSpaceAsSuffix:
		return "treat_whitespace_as_suffix"
	case !m.escapesSpaces:
		return "escape_whitespaces turned off"
	}
	return ""
}

// A field of a protocol buffer has either a value or bytes.
type field struct {
	number protowire.Number
	value  uint64
	bytes  []byte
}

func eachField(message []byte, visit func(field)) error {
	for len(message) > 0 {
		number, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		body := message[tagSize:size]
		f := field{number: number}
		switch wireType {
		case protowire.VarintType:
			f.value, _ = protowire.ConsumeVarint(body)
		case protowire.Fixed32Type:
			bits, _ := protowire.ConsumeFixed32(body)
			f.value = uint64(bits)
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(body)
		}
		visit(f)
		message = message[size:]
	}
	return nil
}
