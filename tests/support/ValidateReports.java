import com.pixelmed.dicom.AttributeList;
import com.pixelmed.validate.DicomSRValidator;

public class ValidateReports {
    public static void main(String[] files) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (String file : files) {
            AttributeList attributes = new AttributeList();
            attributes.read(file);
            System.out.println(file + "\n" + validator.validate(attributes));
        }
    }
}
