# about: Replies on DailyDialog, with HRED
# size: 7 MB of text
# licence: CC BY-NC-SA 4.0
data:
  class_path: datamodules.DialogDataModule
  init_args:
    variant: dailydialog
model:
  class_path: models.dialog.HRED
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
