"""Failure prediction: how likely is it that the label CLIP gave this image is wrong?"""
