"""Names, dialling and listening, for every port that zabfast opens. It knows no protocol."""
