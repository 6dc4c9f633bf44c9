"""Operations on a trained model: refit, calibration and the leaf audit."""
